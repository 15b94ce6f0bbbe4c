"""`AdversarialGenerator` in a plain loop, and the state that it keeps between batches."""

import inspect
import io
import random

import pytest
import torch

from robustify.attacks.image.bim import Fgsm, Pgd
from robustify.attacks.runner import run_attack
from robustify.attacks.state import AttackState
from robustify.attacks.text.edit_history import EditHistory
from robustify.attacks.text.isma import Isma
from robustify.attacks.text.random_edits import RandomEdits
from robustify.data.examples import Example
from robustify.errors import UsageError
from robustify.threats.image.ball import Linf
from robustify.threats.text.characters import CharacterThreat
from robustify.threats.text.evasion import EvasionThreat
from robustify.training.catastrophic_overfitting import OverfittingGuard
from robustify.training.generator import AdversarialGenerator
from robustify.victims.oracle import open_oracle
from tests import tiny, tiny_images

TEXTS, LABELS = zip(*tiny.create_reviews(6), strict=True)


def create_image_batch(victim, batch_size):
    examples = tiny_images.create_examples(victim, batch_size)
    images = torch.stack([example.input for example in examples])
    return images, torch.tensor([example.label for example in examples])


def score_trigger_word(texts):
    """Return logits whose margin drops by 2 for each `movie`, plus noise below 0.25."""
    margins = [9 - 2 * text.count("movie") - random.Random(text).random() / 4 for text in texts]
    return torch.tensor([[margin, 0.0] for margin in margins])


def search_for_trigger_word(threat, edit_history, texts):
    """Return, for each text, whether a search of three queries inserts the word `movie`."""
    results = []
    with open_oracle(tiny.FunctionVictim(score_trigger_word)) as oracle:
        for seed, text in enumerate(texts):
            example = Example(0, text, 0)
            state = AttackState(
                example, seed, training=True, query_limit=3, edit_history=edit_history
            )
            results.append("movie" in run_attack(Isma(population=3), oracle, threat, [state])[0])
    return results


@pytest.mark.parametrize("member", [AdversarialGenerator, OverfittingGuard])
def test_generator_modules_do_not_import_lightning(member):
    assert "lightning" not in inspect.getsource(inspect.getmodule(member))


def test_generator_appends_closed_form_optimum_without_side_effects():
    victim = tiny_images.LinearVictim(class_count=2).train()
    images, labels = create_image_batch(victim, 4)
    original_images, rng_state = images.clone(), torch.get_rng_state()
    generator = AdversarialGenerator(Pgd(), Linf("8/255"), victim=victim, share=0.5, precision=32)
    new_images, new_labels = generator.generate_batch(images, labels)
    weight = victim.layer.weight.detach()
    directions = (weight[1 - labels[:2]] - weight[labels[:2]]).sign().view_as(images[:2])
    expected = torch.cat([images, images[:2] + directions * 8 / 255])
    torch.testing.assert_close(new_images, expected)
    assert new_labels.tolist() == [*labels.tolist(), *labels[:2].tolist()]
    assert images.equal(original_images)
    assert torch.get_rng_state().equal(rng_state)
    assert victim.training
    assert victim.layer.weight.requires_grad
    assert victim.layer.weight.grad is None


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_generator_keeps_dtype_of_labels(dtype, toy_bert, toy_threat):
    generator = AdversarialGenerator(RandomEdits(blind=True), toy_threat, victim=toy_bert)
    _, labels = generator.generate_batch(TEXTS, torch.tensor(LABELS, dtype=dtype))
    assert (labels.dtype, labels.tolist()) == (dtype, [*LABELS, *LABELS])


def test_each_batch_uses_new_sample_of_evasion_threat(toy_bert):
    threat, text = EvasionThreat(language="en", families=["typo"]), "wonderful"
    generator = AdversarialGenerator(RandomEdits(blind=True), threat, victim=toy_bert)
    perturbed_texts = {generator.generate_batch([text], [1])[0][1] for _ in range(20)}
    assert perturbed_texts - set(threat.space(text).slots[0].options)


def test_restored_generator_produces_same_batches(toy_bert, toy_threat):
    original_generator, restored_generator = (
        AdversarialGenerator(Isma(population=4), toy_threat, victim=toy_bert, queries=6)
        for _ in range(2)
    )
    original_generator.generate_batch(TEXTS, LABELS)
    state = original_generator.state_dict()
    expected_texts, _ = original_generator.generate_batch(TEXTS, LABELS)
    torch.save(state, file := io.BytesIO())
    restored_generator.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert restored_generator.edit_histories[0].harm
    assert restored_generator.generate_batch(TEXTS, LABELS)[0] == expected_texts
    assert restored_generator.state_dict() == original_generator.state_dict()


@pytest.mark.parametrize(
    ("options", "inputs", "labels", "message"),
    [
        ({"share": 0}, TEXTS, LABELS, "share=0"),
        ({"queries": -1}, TEXTS, LABELS, "queries=-1"),
        ({"ramp": 0.5}, TEXTS, LABELS, "total_steps"),
        ({"victim": None}, TEXTS, LABELS, "as_victim"),
        ({"victim": torch.nn.Identity()}, TEXTS, LABELS, "as_victim"),
        ({}, torch.zeros(6, 4), LABELS, "raw texts"),
        ({}, TEXTS, LABELS[:2], "6 inputs and 2 labels"),
        ({}, TEXTS, [-100] * 6, "class indices from 0 to 1"),
        ({}, TEXTS, ["positive"] * 6, "class indices from 0 to 1"),
    ],
)
def test_generator_rejects_invalid_arguments(options, inputs, labels, message, toy_threat):
    options = {"victim": tiny.FunctionVictim(score_trigger_word)} | options
    with pytest.raises(UsageError, match=message):
        AdversarialGenerator(Isma(), toy_threat, **options).generate_batch(inputs, labels)


def test_edit_history_transfers_effective_edit_to_other_texts(toy_threat):
    rng = random.Random(0)
    words = ["plot", "cast", "music", "story", "scene", "very"]
    texts = [" ".join(rng.sample(["film", *rng.sample(words, 3)], 4)) for _ in range(80)]
    assert sum(search_for_trigger_word(toy_threat, None, texts)[40:]) < 25
    assert sum(search_for_trigger_word(toy_threat, EditHistory(), texts)[40:]) > 35


def test_search_starts_from_previous_adversarial_example(toy_threat):
    text = "film plot cast music"
    edit_history = EditHistory(harm={(0, "film", None): -9.0}, last={text: {0: "movie"}})
    assert all(search_for_trigger_word(toy_threat, edit_history, [text] * 3))


def test_threats_are_assigned_to_rows_round_robin(toy_bert, toy_threat):
    threats = [toy_threat, CharacterThreat(language="en", alphabet="#")]
    attack = RandomEdits(blind=True)
    generator = AdversarialGenerator(attack, threats, victim=toy_bert, keep_clean=False)
    batches = [generator.generate_batch(TEXTS, LABELS)[0] for _ in threats]
    for text, *perturbed_texts in zip(TEXTS, *batches, strict=True):
        space = toy_threat.space(text)
        is_word_edit = [
            space.find_edits(perturbed_text) is not None for perturbed_text in perturbed_texts
        ]
        assert sorted(is_word_edit) == [False, True]
        assert threats[1].space(text).find_edits(perturbed_texts[is_word_edit.index(False)])


def test_radius_grows_linearly_during_ramp():
    victim = tiny_images.LinearVictim()
    images, labels = create_image_batch(victim, 4)
    attack, threat = Pgd(steps=4, step_size=1), Linf("16/255")
    generator = AdversarialGenerator(attack, threat, victim=victim, ramp=0.5, total_steps=8)
    batches = [generator.generate_batch(images, labels)[0] for _ in range(8)]
    radii = [round(255 * float((batch[4:] - images).abs().max())) for batch in batches]
    assert radii == [4, 8, 12, 16, 16, 16, 16, 16]


def test_scaling_text_budget_leaves_original_threat_unchanged(toy_threat):
    text = "film plot cast music story scene good bad"
    assert toy_threat.scale_budget(0.5).space(text).max_edits == 1
    assert toy_threat.space(text).max_edits == 2


@pytest.mark.parametrize(("step_size", "expected_steps"), [(1, [1, 5, 1]), (0.01, [1, 5, 5])])
def test_guard_switches_to_multi_step_attack_when_single_step_fails(step_size, expected_steps):
    victim, threat = tiny_images.LinearVictim(), Linf("16/255")
    examples = tiny_images.create_examples(victim, 32)
    # On a linear model one full step is optimal, and step_size=0.01 simulates overfitting.
    guard, actual_steps = OverfittingGuard(Fgsm(step_size=step_size)), []
    with open_oracle(victim, 32) as oracle:

        def search_batch(attack):
            actual_steps.append(attack.steps)
            states = [AttackState(example, training=True, query_limit=11) for example in examples]
            return dict(zip(states, run_attack(attack, oracle, threat, states), strict=True))

        for step in range(2):
            guard.run_search(search_batch, oracle, step)
    assert actual_steps == expected_steps
