"""The table of the clusters that `discover` finds."""

from pas_eval.curation.class_discovery import NO_PARENT_NAME
from pas_eval.curation.discovery_result import Discovery
from pas_eval.report.table import Table


def build_cluster_table(discovery: Discovery) -> Table:
    """Build a table with a row for each cluster of `discovery`."""
    headings = ["parent", "cluster", "images", "stability", "distinct", "looks like"]
    rows = [
        [
            cluster.parent or NO_PARENT_NAME,
            str(cluster.cluster),
            f"{cluster.size:,}",
            f"{cluster.stability:.2f}",
            "yes" if cluster.is_reliable else "no",
            cluster.base_class or "-",
            cluster.typical_ids[0],
        ]
        for cluster in discovery.clusters
    ]
    return Table(
        f"Clusters in representation {discovery.representation}",
        [*headings, "most typical image"],
        rows,
        list(discovery.notes),
        text_columns=(0, 4, 5, 6),
    )
