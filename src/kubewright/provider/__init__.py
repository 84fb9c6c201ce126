"""The resource plugin: what Pulumi cannot express as a graph."""
