"""Are its predictions right?"""
