"""What is made of executed notebooks: pages, the README, comparisons and exports."""
