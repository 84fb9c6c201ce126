"""STACKIT resource types: the API load balancer's targets, and deletion of orphaned resources."""
