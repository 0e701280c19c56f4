"""Does the planner choose well?"""
