"""Files, text, logs, pages and plots: everything that budgetlm writes or shows."""
