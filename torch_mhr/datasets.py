"""Benchmark graphs as PyG datasets that keep their names."""

from collections.abc import Callable
from os import PathLike

from torch_geometric.data import InMemoryDataset

from torch_mhr.data import load_kg
from torch_mhr.errors import InputError
from torch_mhr.io.catalog import NELL_SUBSET, fetch

__all__ = ["UMLS", "WN18RR", "FB15k237", "Kinship", "KnowledgeGraphDataset", "NELL995"]


class KnowledgeGraphDataset(InMemoryDataset):
    """One graph in the form that :func:`~torch_mhr.load_kg` returns, with all three splits.

    The raw files are read each time, so there is no processed copy to unpickle.

    Args:
        root: The files are kept in ``root/<name>/raw``; by default under ``~/.cache/torch_mhr``.
        transform: Applied to the graph on each access.
        pre_transform: Applied to the graph once, when it is loaded.
    """

    name: str

    def __init__(
        self,
        root: str | PathLike | None = None,
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
    ) -> None:
        folder, test = fetch(self.name, root)
        super().__init__(str(folder.parent), transform, pre_transform)
        data = load_kg(folder, test=test)
        self.num_relations: int = data.num_relations
        self.data, self.slices = self.collate([pre_transform(data) if pre_transform else data])


class FB15k237(KnowledgeGraphDataset):
    """FB15k-237 (Toutanova and Chen, 2015): 14,541 entities and 237 relations from Freebase."""

    name = "FB15k-237"


class WN18RR(KnowledgeGraphDataset):
    """WN18RR (Dettmers et al., 2018): 40,943 entities and 11 relations from WordNet."""

    name = "WN18RR"


class NELL995(KnowledgeGraphDataset):
    """NELL-995 (Xiong et al., 2017; split by Das et al., 2018): 75,492 entities, 200 relations.

    Args:
        test_set: ``"full"`` for all 3,992 test triples, or ``"2818"`` for MINERVA's subset, on
            which published walkers report.
    """

    name = "NELL-995"

    def __init__(
        self,
        root: str | PathLike | None = None,
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        *,
        test_set: str = "full",
    ) -> None:
        if test_set not in ("full", "2818"):
            raise InputError(f"test_set must be 'full' or '2818', not {test_set!r}")
        if test_set == "2818":
            self.name = NELL_SUBSET
        super().__init__(root, transform, pre_transform)


class UMLS(KnowledgeGraphDataset):
    """UMLS (McCray, 2003; Kemp et al., 2006): 135 biomedical concepts and 46 relations."""

    name = "UMLS"


class Kinship(KnowledgeGraphDataset):
    """Kinship (Denham, 1973; Kemp et al., 2006): 104 people and 25 kinship terms."""

    name = "Kinship"
