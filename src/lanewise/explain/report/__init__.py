"""Result types, optimization advice, and the terminal and HTML reports."""
