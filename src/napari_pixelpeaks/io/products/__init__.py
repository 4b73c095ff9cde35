"""Layouts of satellite products as downloaded: a directory or archive with one file per band.

Each mission's module finds the band files and their radiometric scaling in a `ProductArchive`.
"""
