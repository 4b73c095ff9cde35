"""The paper preset: "Clustering by Random Projections" (Urruty, Djeraba and Simovici, 2007).

Histogram peaks along two random orthonormal bases give each point two keys (`bases`), which are
counted in a `key_table`. Frequent keys of the first basis are the primary clusters. `bimodulation`
and then bounding `boxes` extend them to unclassified points. `clusterer` runs these steps.
"""
