"""Entries of `Image.notes` that a later option makes obsolete."""


class ChannelAxisNote(str):
    """A note that the C axis is an assumption. An explicit `channel_axis` or `axes` removes it."""
