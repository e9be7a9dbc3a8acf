"""The report's figures. Each comes with its caption, and with what a reader should be warned of."""
