"""A file for each loader. A contender is a function from a Trial to a Result, named in cases.py."""
