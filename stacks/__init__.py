"""Config loading, the Pulumi program, the Automation API and offline plans."""
