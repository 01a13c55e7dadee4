"""Needs against supply: findings and their fixes."""
