"""What the pages of all jobs share: documents, tables, plots, and the summary of a run."""
