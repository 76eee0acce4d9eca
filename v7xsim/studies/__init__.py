"""Questions that take several runs, or a close look at one."""
