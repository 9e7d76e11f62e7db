"""Each reads the log of events, and knows nothing of CUPTI or a GPU."""
