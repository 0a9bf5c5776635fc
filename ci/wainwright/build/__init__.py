"""Turns a cell into a repaired, labelled wheel."""
