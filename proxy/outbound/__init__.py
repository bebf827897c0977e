"""The connections that retape opens to other hosts, and the policy that they all follow."""
