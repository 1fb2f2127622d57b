from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xpml
from tests.support import answers, assert_same_answers, every_estimator, labelled, name_of
from xpml.core.estimator import clone

X, y = labelled()
COLUMNS = dict(zip("abcd", X.T, strict=True))


@pytest.fixture(params=["pandas", "polars"])
def library(request):
    return pytest.importorskip(request.param)


@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_frames_give_the_answers_of_arrays(model, library):
    frame = library.DataFrame(COLUMNS)
    fitted = clone(model).fit(frame, library.Series(y))
    assert fitted.feature_names_in_.tolist() == list("abcd")
    assert_same_answers(answers(fitted, frame), answers(clone(model).fit(X, y), X))


def test_errors_name_the_column(library):
    model = xpml.KMeans(2).fit(library.DataFrame(COLUMNS))
    with pytest.raises(ValueError, match="Out of place:\n- b\n- a"):
        model.predict(library.DataFrame({name: COLUMNS[name] for name in "bacd"}))
    with pytest.raises(ValueError, match="missing:\n- c"):
        model.predict(library.DataFrame({name: COLUMNS[name] for name in "abd"}))
    with pytest.raises(ValueError, match="column 'island' holds"):
        model.fit(library.DataFrame({"mass": [1, 2], "island": ["x", "y"]}))
    with pytest.raises(ValueError, match=r"missing value.*row 1, column 'mass'"):
        model.fit(library.DataFrame({"year": [1, 2], "mass": [1, None]}))


def test_nullable_numbers_and_categorical_labels(library):
    numbers, labels = [0, 1, 8, 9], ["ox", "ox", "élan", "élan"]
    pandas = library.__name__ == "pandas"
    frame = library.DataFrame(
        {"x": library.Series(numbers, dtype="Int64" if pandas else library.Int64)}
    )
    series = library.Series(labels, dtype="category" if pandas else library.Categorical)
    for model in (xpml.KNeighborsClassifier(1), xpml.SVC()):
        assert model.fit(frame, series).predict(frame).tolist() == labels
        assert xpml.cross_val_score(model, frame, series, cv=2).tolist() == [1, 1]
    with pytest.raises(ValueError, match="at row 1"):
        xpml.SVC().fit(frame, library.Series(["ox", None, "elk", "elk"]))


def test_transformers_can_return_frames(library):
    model = (
        xpml.StandardScaler().set_output(transform=library.__name__).fit(library.DataFrame(COLUMNS))
    )
    for each in (model, model.to("numpy")):
        frame = each.transform(X)
        assert list(frame.columns) == list("abcd")
        assert_array_equal(np.asarray(frame), xpml.StandardScaler().fit_transform(X))


def make_frame(kind, columns):
    if kind == "arrow":
        return pytest.importorskip("pyarrow").table(columns)
    if kind == "lazy polars":
        return pytest.importorskip("polars").LazyFrame(columns)
    frame = pytest.importorskip("pandas").DataFrame(columns)
    if kind == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
    numbers = {"mixed": {"b": 2024}, "numbers": dict(zip("abcd", range(2021, 2025), strict=True))}
    return frame.rename(columns=numbers[kind])


@pytest.mark.parametrize("kind", ["arrow", "lazy polars", "dask", "mixed", "numbers"])
@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_reordered_columns_are_refused_in_any_frame(model, kind, tmp_path):
    frame, swapped = (make_frame(kind, {k: COLUMNS[k] for k in keys}) for keys in ("abcd", "bacd"))
    xpml.save(clone(model).fit(frame, y), tmp_path / "model.xpml")
    fitted = xpml.load(tmp_path / "model.xpml")
    assert_same_answers(answers(fitted, frame), answers(clone(model).fit(X, y), X))
    assert hasattr(fitted, "feature_names_in_") == (kind not in ("mixed", "numbers"))
    if not isinstance(model, xpml.AgglomerativeClustering | xpml.SpectralClustering):
        with pytest.raises(ValueError, match="Out of place"):
            answers(fitted, swapped)


@pytest.mark.parametrize("kind", ["arrow", "lazy polars", "dask", "mixed"])
def test_functions_take_any_frame(kind):
    frame, swapped = (make_frame(kind, {k: COLUMNS[k] for k in keys}) for keys in ("abcd", "bacd"))
    assert_array_equal(*(xpml.cross_val_score(xpml.SVC(), rows, y) for rows in (frame, X)))
    assert_array_equal(xpml.linkage(frame), xpml.linkage(X))
    for call in (xpml.pairwise_distances, lambda a, b: xpml.KMeans(60, init=b).fit(a)):
        with pytest.raises(ValueError, match="Out of place"):
            call(frame, swapped)


def test_odd_columns_of_pandas():
    pd = pytest.importorskip("pandas")
    odd = {
        "flags": pd.array([True, False], "boolean"),
        "decimals": [Decimal("0.5"), Decimal(2)],
        "objects": pd.Series([1, 2.5], dtype=object),
        "sparse": pd.arrays.SparseArray([0, 3.0]),
        "large": [2**60 + 1, 0],
    }
    frame = pd.DataFrame(odd).set_axis(["a", "a", "b", "c", "d"], axis=1)
    assert xpml.StandardScaler().fit(frame).mean_.tolist() == [0.5, 1.25, 1.75, 1.5, 2**59]
    unnamed = xpml.StandardScaler().fit(pd.DataFrame(X, columns=[5, 6, 7, 8]))
    assert_array_equal(unnamed.transform(pd.DataFrame(X)), unnamed.transform(X))
    assert xpml.StandardScaler().fit(pd.DataFrame(X, dtype="f4")).mean_.dtype == np.float32
    for values, message in [
        (pd.array([True, None], "boolean"), "missing value"),
        (pd.Series([1, "2"], dtype=object), "not numbers"),
        (pd.to_datetime(["2020", "2021"]), "not numbers"),
        (pd.Categorical([1, 2]), "not numbers"),
        ([1j, 2], "Complex"),
    ]:
        with pytest.raises(ValueError, match=message):
            xpml.PCA().fit(pd.DataFrame({"a": values}))


def test_messages_name_the_mistake():
    pd = pytest.importorskip("pandas")
    with pytest.raises(ValueError, match=r"'power' holds .* such as '\?'"):
        xpml.PCA().fit(pd.DataFrame({"power": ["130", "?", "9.5"]}))
    with pytest.raises(ValueError, match="turn texts into columns"):
        xpml.LinearSVC().fit(["a text", "another"], [0, 1])
    with pytest.raises(TypeError, match=r"pass an instance, SVC\(\)"):
        xpml.GridSearchCV(xpml.SVC, {"C": [1]}).fit(X, y)
