from .from_csv import report_csv as report_csv
from .writing import Report as Report
from .writing import write_report as write_report
