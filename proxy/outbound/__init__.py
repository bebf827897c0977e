"""The connections that retape opens to other hosts, and their shared policy."""
