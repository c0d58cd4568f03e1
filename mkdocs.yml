site_name: tfp-uq
strict: true
use_directory_urls: false  # so that the site also opens from a disk
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
extra_css: [site.css]
nav:
  - Start: [index.md, tutorial.md, glossary.md]
  - Making a study: [data.md, images.md, volumes.md, bags.md, bring.md, models.md, own-model.md, tuning.md, grades.md, labels.md, units.md]
  - Understanding it: [referral.md, report.md]
  - Using it: [slides.md, serving.md, monitoring.md, new-site.md, speed.md, scaling.md]
  - Evidence: [results.md, methods.md]
  - Reference: [commands.md, {Python API: api.md}, formats.md, terms.md, from-tfp.md, contributing.md]
