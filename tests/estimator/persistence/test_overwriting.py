"""Wherever a save stops, a whole model is left to load."""

import itertools
import os
import shutil
import time

import pytest

import flintml
from flintml.clustering import KMeansModel
from flintml.errors import ModelFileError
from flintml.estimator.model import BaseModel
from flintml.predictors.kmeans import KMeansPredictor
from flintml.spark.classic.hadoop_folder import HadoopFolder
from flintml.spark.storage import lease
from tests.estimator.persistence.conftest import CENTERS

pytestmark = pytest.mark.filterwarnings("ignore:The last save")


def save(path, version):
    KMeansModel(KMeansPredictor(CENTERS + version))._set(seed=version).write().overwrite().save(
        path
    )


def version(path):
    model = KMeansModel.load(path)
    assert model.clusterCenters()[0][0] == model.getSeed()
    assert flintml.read_metadata(path)["params"]["seed"] == model.getSeed()
    return model.getSeed()


def snapshots(monkeypatch, live, into):
    """Copy the folder after each change to it: what a driver killed right there would leave."""
    taken = []
    for name in ("write_model", "move_to", "copy_to", "remove", "write", "delete"):
        method = getattr(HadoopFolder, name)

        def then_copy(*arguments, change=method, **options):
            change(*arguments, **options)
            state = sorted(live.rglob("*"))
            if not taken or state != taken[-1][1]:
                taken.append((shutil.copytree(live, into / f"killed-{len(taken)}").name, state))

        monkeypatch.setattr(HadoopFolder, name, then_copy)
    return taken


@pytest.mark.parametrize("remote", [False, True], ids=["local", "store"])
def test_a_driver_killed_at_any_step(store, tmp_path, monkeypatch, remote):
    root = store if remote else tmp_path
    save(f"{root}/live/model", 1)
    with monkeypatch.context() as patch:
        taken = snapshots(patch, tmp_path / "live", tmp_path)
        save(f"{root}/live/model", 2)
    assert os.listdir(tmp_path / "live") == ["model"]
    versions = [version(f"{root}/{name}/model") for name, _ in taken]
    assert [found for found, _ in itertools.groupby(versions)] == [1, 2]

    between = next(name for name, _ in taken if not (tmp_path / name / "model").exists())
    path = f"{root}/{between}/model"
    with pytest.warns(UserWarning, match="has not ended.*flintml-old"):
        assert version(path) == 1
    assert flintml.read_metadata((tmp_path / between / "model").as_uri())["params"]["seed"] == 1
    with pytest.raises(ModelFileError, match="already exists"):
        KMeansModel(KMeansPredictor(CENTERS)).save(path)
    monkeypatch.setattr(lease, "_LEASE_SECONDS", 0.5)  # The killed driver's claim is still there.
    save(path, 3)
    assert version(path) == 3
    assert not list((tmp_path / between).glob("*.flintml-[ol]*"))


@pytest.mark.parametrize("recovers", [False, True])
def test_a_store_that_fails_halfway_through_a_rename(store, tmp_path, monkeypatch, recovers):
    save(f"{store}/model", 1)
    move = HadoopFolder.move_to

    def fail(*arguments):
        raise ModelFileError("the store is down")

    def move_half(folder, target):
        if not folder.name.endswith(".new"):
            return move(folder, target)
        shutil.copytree(tmp_path / folder.name / "metadata", tmp_path / "model" / "metadata")
        if not recovers:
            monkeypatch.setattr(HadoopFolder, "remove", fail)
        return fail()

    monkeypatch.setattr(HadoopFolder, "move_to", move_half)
    with pytest.raises(ModelFileError, match="the store is down"):
        save(f"{store}/model", 2)
    monkeypatch.undo()
    assert version(f"{store}/model") == 1
    assert (os.listdir(tmp_path) == ["model"]) == recovers
    save(f"{store}/model", 3)
    assert version(str(tmp_path / "model")) == 3


@pytest.mark.parametrize("step", ["copy_to", "remove"])
def test_a_store_that_goes_down_while_the_old_model_is_set_aside(
    store, tmp_path, monkeypatch, step
):
    save(f"{store}/model", 1)
    method = getattr(HadoopFolder, step)

    def fail(*arguments, **options):
        raise ModelFileError("the store is down")

    def do_half(folder, *target):
        if folder.name != "model":
            return method(folder, *target)
        if target:
            shutil.copytree(tmp_path / "model/metadata", tmp_path / target[0].name / "metadata")
        else:
            shutil.rmtree(tmp_path / "model/data")
        for name in ("copy_to", "remove", "delete"):
            monkeypatch.setattr(HadoopFolder, name, fail)
        return fail()

    monkeypatch.setattr(HadoopFolder, step, do_half)
    with pytest.raises(ModelFileError, match="the store is down"):
        save(f"{store}/model", 2)
    monkeypatch.undo()
    assert version(f"{store}/model") == 1
    save(f"{store}/model", 3)
    assert version(f"{store}/model") == 3


def test_overwriting_a_link_leaves_what_it_pointed_to(spark, tmp_path):
    save(str(tmp_path / "v1"), 1)
    (tmp_path / "current").symlink_to(tmp_path / "v1")
    save(str(tmp_path / "current"), 2)
    assert [version(str(tmp_path / name)) for name in ("v1", "current")] == [1, 2]


def test_only_long_abandoned_saves_are_swept_away(saved):
    names = [f".flintml-{int(time.time()) - days * 86400}-{'0' * 32}.new" for days in (1, 8)]
    for name in names:
        (saved.parent / name).mkdir()
    for version in (1, 2):
        save(str(saved.with_name("at 12:00")), version)
    assert sorted(os.listdir(saved.parent)) == [names[0], "at 12:00", "model"]


def test_a_load_that_an_overwrite_overtakes_mixes_nothing(saved, monkeypatch):
    read = KMeansModel._read_data

    def overtaken(*arguments):
        save(str(saved), 1)
        return read(*arguments)

    monkeypatch.setattr(KMeansModel, "_read_data", overtaken)
    with pytest.raises(ModelFileError, match="replaced while"):
        KMeansModel.load(str(saved))


class Holder(BaseModel):
    _frames = {"items": "items"}  # noqa: RUF012

    def _transform(self, dataset):
        return self.items


@pytest.fixture
def holder(spark):
    model = Holder()
    model.items = spark.range(0, 10, 1, 2)
    return model


def test_a_frame_outlives_an_interrupted_save_and_misses_no_file(holder, tmp_path):
    path = tmp_path / "a [b]"
    holder.save(str(path))
    path.rename(tmp_path / ".a [b].flintml-old")
    loaded = Holder.load(str(path))
    loaded.write().overwrite().save(str(path))
    assert loaded.items.count() == 10
    part = next(path.glob("items/*.parquet"))
    part.unlink()
    with pytest.raises(ModelFileError, match=f"{part.name} is missing"):
        Holder.load(str(path))


def test_rows_that_stay_on_an_executors_own_disk_fail_the_save(
    spark, holder, tmp_path, monkeypatch
):
    sizes, real = HadoopFolder._sizes, spark.sparkContext._jsc

    class OnACluster:
        def isLocal(self):
            return False

        def __getattr__(self, name):
            return getattr(real, name)

    monkeypatch.setattr(spark.sparkContext, "_jsc", OnACluster())
    holder.save(str(tmp_path / "shared"))
    monkeypatch.setattr(HadoopFolder, "_sizes", lambda *given: dict([sizes(*given).popitem()]))
    with pytest.raises(ModelFileError, match="executors share"):
        holder.save(str(tmp_path / "private"))
    assert os.listdir(tmp_path) == ["shared"]
