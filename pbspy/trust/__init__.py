"""The cluster's certificates: issuing them, joining with a token, and renewal."""
