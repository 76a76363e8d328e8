"""Looking at data and at the machine before a job: the logic of `init`, `check`, `preview` and `doctor`."""
