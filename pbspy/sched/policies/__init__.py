"""Finding, configuring and calling the policies, and what they see."""
