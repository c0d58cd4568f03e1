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
  - Start: [index.md, tutorial.md]
  - What you bring: [data.md, images.md, slides.md, bags.md, volumes.md, embeddings.md, covariates.md, own-model.md]
  - What you ask: [units.md, grades.md, findings.md, measurements.md]
  - What you get: [referral.md, report.md, results.md]
  - Training: [models.md, python.md, scaling.md]
  - Putting it to use: [serve.md, export.md, monitoring.md, new-site.md]
  - Reference: [commands.md, {Python API: api.md}, formats.md, terms.md]
