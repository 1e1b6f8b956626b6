"""Comments on the rows of a channel map, for exported code."""

from tail_dist.maps import ChannelMap, UndoMap, operations_of


def row_comments(table: ChannelMap, undo: UndoMap) -> list[str]:
    """Each stays on its line and ends in no backslash, whatever a name holds."""
    chain = operations_of(undo.transform)
    gives_source = table in chain and table.outputs == undo.source.size
    source_names = undo.source.names if gives_source else None
    # Names that both sides share are one side's, and say nothing of where a channel now lies.
    reads_target = chain[:1] == (table,)
    target_names = (
        undo.target.names if reads_target and undo.target.names != undo.source.names else None
    )

    def label(names: tuple[str, ...] | None, channel: int) -> str:
        return repr(names[channel]) if names else f"channel {channel}"

    comments, untouched = [], table.untouched
    for channel, (index, scale) in enumerate(zip(table.index, table.scale, strict=True)):
        origin = "from the target's" if reads_target else "from"
        origin = f"{origin} {label(target_names, index)}" if scale else "which the target lacks"
        comments.append(
            label(source_names, channel) + ("" if untouched[channel] else f", {origin}")
        )
    return comments
