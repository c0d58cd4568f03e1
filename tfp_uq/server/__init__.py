"""The running service: it decides and stores cases, hands them to doctors, and checks the rule's promise."""
