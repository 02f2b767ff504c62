import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gpuclust import name_clusters
from gpuclust.naming.terms import find_terms

MODULE = sys.modules[name_clusters.__module__]

# Sentence frames that all clusters share, and a subject for each. Swahili has no list of stop words.
LANGUAGES = {
    "English": (
        ["Where is my {}?", "I have a question about the {}", "The {} is not what I need", "what of this {}"],
        ["credit card", "exchange rate", "point of sale"],
    ),
    "German": (
        ["Wo ist die {}?", "Ich habe eine Frage zu der {}", "Die {} ist nicht für mich"],
        ["neue Kreditkarte", "Überweisung", "monatliche Gebühr"],
    ),
    "French": (
        ["Où est l'{} ?", "J'ai une question sur l'{}", "Je ne vois pas mon {}"],
        ["assurance vie", "ordre de virement", "épargne"],
    ),
    "Russian": (["Где моя {}?", "У меня есть {} и это всё", "{} не для меня"], ["кредитная карта", "новая ставка"]),  # noqa: RUF001
    "Hindi": (["मेरा {} कहाँ है", "यह {} नहीं है", "क्या {} है"], ["क्रेडिट कार्ड", "बचत खाता"]),
    "Swahili": (["Iko wapi {} yangu", "Nina swali kuhusu {} na hii", "{} ni ya nani"], ["kadi mpya", "mkopo", "bima"]),
    "Chinese": (["我的{}在哪里", "请问{}怎么办理", "关于{}的问题"], ["信用卡", "汇率", "房屋贷款"]),
    "Japanese": (["{}はどこですか", "私の{}について", "{}がありません"], ["クレジットカード", "為替", "住宅ローン"]),
    "Thai": (["{}อยู่ที่ไหน", "ขอถามเรื่อง{}", "ไม่พบ{}ของฉัน"], ["บัตรเครดิต", "อัตราแลกเปลี่ยน"]),
}


def corpus(language, repeats=2):
    frames, subjects = LANGUAGES[language]
    texts = [frame.format(subject) for subject in subjects for frame in frames * repeats]
    return texts, np.repeat(np.arange(len(subjects)), len(frames) * repeats)


def names_of(*arguments, **options):
    return [cluster.name for cluster in name_clusters(*arguments, **options).values()]


@pytest.mark.parametrize("language", LANGUAGES)
def test_clusters_are_named_by_their_subjects(language):
    assert names_of(*corpus(language)) == LANGUAGES[language][1]


def test_stop_words_stay_out_where_clusters_differ_in_language():
    texts = ["Die Katze ist auf dem Dach", "Wo ist die Katze?", "The car is in the road", "Is it the car?", "car"]
    found = name_clusters(texts, [0, 0, 1, 1, 1])
    assert [cluster.keywords for cluster in found.values()] == [["Katze"], ["car"]]  # "car" is a stop word in French


def test_words_common_to_all_clusters_and_markup_stay_out():
    texts, labels = corpus("English")
    extra = ["<span>https://a.example/x</span> jo@example.org &amp; 2024", "", ""]
    found = name_clusters(
        [f"Acme Acme ticket {text} {extra[y]}" for text, y in zip(texts, labels, strict=True)], labels
    )
    assert [cluster.keywords for cluster in found.values()] == [[subject] for subject in LANGUAGES["English"][1]]


def test_terms_are_the_words_and_the_repeated_phrases():
    random, words = np.random.default_rng(0), ["red", "fox", "C++", "e-mail", "node.js", "the", ",", "owl"]
    tokens = [random.choice(words, 6).tolist() for _ in range(60)]
    runs = [(row, text[i : i + n]) for row, text in enumerate(tokens) for n in (1, 2, 3) for i in range(7 - n)]
    runs = [(row, run) for row, run in runs if not {"the", ","} & set(run) and all(map(str.__ne__, run, run[1:]))]
    phrases = [run for _, run in runs]
    expected = {(row, " ".join(run)) for row, run in runs if len(run) == 1 or phrases.count(run) > 1}
    terms = find_terms([" ".join(text) for text in tokens])
    assert {(row, terms.text(term)) for row, term in zip(*terms.occurrences.nonzero(), strict=True)} == expected


@pytest.mark.parametrize(
    "column",
    [
        tuple,
        lambda texts: np.array([np.nan if text is None else text for text in texts], object),
        lambda texts: np.array([text or "" for text in texts]),
        lambda texts: pd.Series(texts, dtype="string", index=range(len(texts), 0, -1)),
        lambda texts: pd.Series(texts, dtype="category"),
        lambda texts: pa.chunked_array([texts[:5], texts[5:]]),
        lambda texts: pa.array(texts).dictionary_encode(),
    ],
)
def test_any_column_with_null_and_empty_texts(column):
    texts, labels = corpus("English")
    names = names_of(column([*texts, None, "", None, " ?! "]), [*labels, 0, 1, 7, 7])
    assert names == [*LANGUAGES["English"][1], "cluster 7"]


def test_noise_string_labels_one_cluster_and_no_rows():
    texts, labels = corpus("English")
    assert list(name_clusters(texts, labels - 1)) == [0, 1]
    assert name_clusters(texts, np.array(["b", "a", "c"])[labels])["a"].name == "exchange rate"
    assert names_of(texts[:8], labels[:8]) == ["credit card"]
    assert names_of([None, "", "\ud800\0"], [0, 1, 2]) == ["cluster 0", "cluster 1", "cluster 2"]
    assert name_clusters([], []) == name_clusters(["a"], [-1]) == {}


def test_names_are_distinct_even_for_equal_clusters():
    texts, labels = corpus("English")
    names = names_of(texts * 2, [*labels, *(labels + 3)])
    assert len(set(names)) == 6
    assert names[::3] == ["credit card", "credit card (2)"]


def test_levels_share_one_tokenization_and_an_unsplit_cluster_keeps_its_name(monkeypatch):
    calls, (texts, labels) = [], corpus("English")
    monkeypatch.setattr(MODULE, "find_terms", lambda sample: calls.append(1) or find_terms(sample))
    coarse, fine = name_clusters(texts, [labels // 2, labels])
    assert [cluster.name for cluster in fine.values()] == LANGUAGES["English"][1]
    assert set(coarse[0].name.split(", ")) == {"credit card", "exchange rate"}
    assert coarse[1] == fine[2]
    assert len(calls) == 1


def test_work_is_bounded_and_samples_are_weighted(monkeypatch):
    read = []
    monkeypatch.setattr(MODULE, "MAX_TEXTS", 100)
    monkeypatch.setattr(MODULE, "MAX_CHARACTERS", 30_000)
    monkeypatch.setattr(MODULE, "find_terms", lambda sample: read.extend(sample) or find_terms(sample))
    fine = np.repeat([0, 1, 2], [100_000, 3, 1000])
    subjects = [f"{subject}. " + "and so on " * 10_000 for subject in ("whales", "otters", "comets")]
    coarse, finer = name_clusters([subjects[label] for label in fine], [fine // 2, fine])
    assert [cluster.name for cluster in finer.values()] == ["whales", "otters", "comets"]
    assert coarse[0].name == "whales"
    assert len(read) <= 100
    assert sum(map(len, read)) <= 30_000


def test_a_namer_gets_keywords_and_typical_texts():
    asked, (texts, labels) = [], corpus("English")
    names = names_of(
        [*texts, "nothing much", None], [*labels, 0, 3], namer=lambda *given: asked.append(given) or " Bank"
    )
    assert names == ["Bank", "Bank (exchange rate)", "Bank (point of sale)", "cluster 3"]
    keywords, typical = asked[0]
    assert keywords == ["credit card"]
    assert (set(typical[:4]), typical[4:]) == (set(texts[:4]), ["nothing much"])


@pytest.mark.parametrize(
    ("texts", "labels", "options", "message"),
    [
        (["a", "b"], [0], {}, "2 texts, but 1"),
        ("ab", [0, 1], {}, "not str"),
        (pd.DataFrame({"text": ["a"]}), [0], {}, "not DataFrame"),
        (["a", 5], [0, 1], {}, "Row 1 of texts is int"),
        (["a"], [np.nan], {}, "NaN"),
        (["a"], [0], {"n_keywords": 0}, "n_keywords"),
        (["cats"], [0], {"namer": lambda *_: None}, "must return a string"),
    ],
)
def test_bad_input_is_named(texts, labels, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        name_clusters(texts, labels, **options)
