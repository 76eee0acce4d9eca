"""Scenarios and hardware as frozen, validated models."""
