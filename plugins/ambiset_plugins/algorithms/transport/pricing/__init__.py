"""Pricing: find the pairs of least reduced cost cᵢⱼ − fᵢ − gⱼ, without storing the costs."""
