"""Models to test and measure on: small builders, and the recipes that export the zoo."""
