"""Running notebooks: their parameters and settings, papermill, and Slurm."""
