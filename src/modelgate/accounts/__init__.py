"""Tenants, and the keys, groups, projects and customers that they own."""
