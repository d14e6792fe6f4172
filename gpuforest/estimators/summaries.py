"""The methods that sum up a fitted forest's effects on its training rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends import get_backend
from gpuforest.data.terms import read_terms
from gpuforest.data.treatments import Treatment, contrast_names
from gpuforest.data.vectors import read_numbers, read_subset
from gpuforest.estimators.standard_errors import StandardErrorsMixin
from gpuforest.forest.model import Batch, Queries
from gpuforest.inference import projections
from gpuforest.inference.averages import average_effect
from gpuforest.inference.contrast import Contrast
from gpuforest.inference.overlap import refuse_lone_arm, refuse_selected
from gpuforest.inference.ranking import rank_average_effect
from gpuforest.inference.sample import Sample
from gpuforest.inference.summary import Summary

_COMPARED_ROWS = 32


class SummariesMixin(StandardErrorsMixin):
    """All take the weights and groups of `fit`. With several arms, results have a last axis for
    the arms after the control.
    """

    outcome_: np.ndarray
    outcome_mean_: np.ndarray
    treatment_: np.ndarray
    propensity_: np.ndarray
    instrument_: np.ndarray
    instrument_mean_: np.ndarray
    effects_: np.ndarray
    scores_: np.ndarray
    arms_: list[Any] | None

    def average_treatment_effect(
        self, subset: ArrayLike | None = None, target: str = "all"
    ) -> Summary:
        """The average effect over the training rows, as ``(estimate, std_error)``.

        Parameters
        ----------
        subset : array, optional
            A mask of booleans or of 0s and 1s, or positions. It must depend on x alone.
        target : "all", "treated", "control" or "overlap"
            Whose effects to average. "overlap" weighs each row by the variance of its treatment
            given x, so it holds where x all but decides the treatment for some.

        Raises
        ------
        ValueError
            If the target has rows whose effects the data cannot show.
        """
        return self._summarise(subset, lambda contrast, *_: average_effect(contrast, target))

    def best_linear_projection(self, X: Any = None, subset: ArrayLike | None = None) -> Summary:
        """The line in X that is closest to the true effects: an intercept, then X's slopes.

        X has any columns, and one row for each training row. A category becomes an indicator of
        each level but its first. `subset` is as for the average.
        """
        check_is_fitted(self)
        terms = None if X is None else read_terms(X, len(self.scores_))

        def project(contrast: Contrast, rows: np.ndarray, _: int) -> Summary:
            columns, names = terms(rows) if terms else (np.empty((len(rows), 0)), [])
            return projections.best_linear_projection(contrast, columns, names)

        return self._summarise(subset, project)

    def calibration_test(self) -> Summary:
        """How well the out-of-bag effects predict the outcomes, as two coefficients.

        The first is for their mean and the second for their variation, and 1 is right. A second
        that is surely above 0 shows that the effect varies, so p-values are one-sided.
        """
        return self._summarise(None, lambda contrast, *_: projections.calibration_test(contrast))

    def rank_average_treatment_effect(
        self, priorities: ArrayLike, target: str = "autoc", subset: ArrayLike | None = None
    ) -> Summary:
        """How much more the rows of high priority gain than the average row does.

        Parameters
        ----------
        priorities : array of shape (n,), or with several arms also (n, arms - 1)
            For each training row; the highest is treated first. They must not have been learnt from
            these rows' outcomes: use a column, or the effects from a forest on other rows.
        target : "autoc" or "qini"
            The area under the result's `curve`, or under the curve times the share treated. The
            first is better at finding a few rows with large effects.
        subset : array, optional
            As for the average.
        """
        check_is_fitted(self)
        count = len(self.scores_)
        given = read_numbers(get_backend("cpu"), priorities, count, "priorities", several=True)
        given, effects = given.reshape(count, -1), self.scores_.reshape(count, -1)
        if given.shape[1] not in (1, effects.shape[1]):
            raise ValueError(
                f"priorities must have one column, or one for each effect, got {given.shape[1]}."
            )
        given = np.broadcast_to(given, effects.shape)
        self._refuse_own_fit(given)
        return self._summarise(
            subset,
            lambda contrast, rows, arm: rank_average_effect(contrast, given[rows, arm], target),
        )

    def _refuse_own_fit(self, priorities: np.ndarray) -> None:
        """In grf, predicting the training rows is out of bag. Here it would rank their noise."""
        rows = np.unique(np.linspace(0, len(priorities) - 1, _COMPARED_ROWS, dtype=int))
        with self._request(None, out_of_bag=True) as request:
            runtime, model = request.runtime, request.model
            values, mapper = model.training_values(runtime, rows), model.bin_mapper
            queries = Queries(len(rows), lambda span: Batch.of(runtime, mapper, values[span]))
            fits = model.estimates(runtime, queries, to_host=True)
        if np.isclose(abs(priorities[rows]), abs(fits), atol=0).all(axis=0).any():
            raise ValueError(
                "priorities are this forest's predictions for its own training rows. They have "
                "seen the outcomes, and would show a gain where there is none. Predict with a "
                "forest that was fitted on other rows or groups."
            )

    def _summarise(
        self, subset: Any, summarise: Callable[[Contrast, np.ndarray, int], Summary]
    ) -> Summary:
        """``summarise(contrast, its training rows, its number)`` for each arm but the control."""
        check_is_fitted(self)
        (sample, rows), summaries = self._sample(subset), []
        for arm, contrast in enumerate(self._contrasts(sample, rows)):
            if subset is not None:
                refuse_selected(contrast)
            refuse_lone_arm(contrast)
            summaries.append(summarise(contrast, rows, arm))
        names = contrast_names(self.arms_)
        if len(summaries) > 1:
            return Summary.side_by_side(summaries, names)
        if names and len(summaries[0].terms) == 1:
            summaries[0].terms = [f"{summaries[0].terms[0]}: {names[0]}"]
        return summaries[0]

    def _sample(self, subset: Any) -> tuple[Sample, np.ndarray]:
        """The rows of a subset that have any weight, and their places."""
        backend, first, count = get_backend(self.device_), self._model.first, len(self.scores_)
        with backend.activate():
            weights, clusters = map(
                backend.to_host, (first.weights, first.forest.sampling.clusters)
            )
        rows = np.arange(count) if subset is None else read_subset(subset, count)
        if len(rows := rows[clusters[rows] >= 0] if clusters.size else rows) == 0:
            raise ValueError("subset has no rows of positive weight.")
        return Sample.of_rows(weights, clusters, rows), rows

    def _effects(self) -> np.ndarray:
        """A model of format 1 did not keep them."""
        return self.effects_ if hasattr(self, "effects_") else np.nan_to_num(self.predict_oob())

    def _contrasts(self, sample: Sample, rows: np.ndarray) -> Iterator[Contrast]:
        treatment = Treatment(self.treatment_, self.arms_)
        effects, scores, expected = (
            each[rows].reshape(len(rows), -1)
            for each in (self._effects(), self.scores_, self.propensity_)
        )
        expected = expected[:, -effects.shape[1] :]
        t = treatment.columns[rows] - expected
        residuals = (self.outcome_ - self.outcome_mean_)[rows] - (t * effects).sum(axis=1)
        instrumented = hasattr(self, "instrument_")
        if instrumented or treatment.doses is None:
            z = (self.instrument_ - self.instrument_mean_)[rows] if instrumented else t[:, 0]
            yield Contrast(sample, effects[:, 0], scores[:, 0], residuals, t[:, 0], z)
            return
        places, step, chances = treatment.places[rows], treatment.step, treatment.chances(expected)
        for arm, own in enumerate(zip(effects.T, scores.T, strict=True), 1):
            # Among the rows of two arms, this is a study with one treatment.
            sides, pair = 1 * (places == arm) - (places == 0), chances[:, [0, arm]].clip(0)
            either = pair.sum(axis=1)
            t = step * abs(sides) * ((sides > 0) - pair[:, 1] / np.where(either > 0, either, 1))
            yield Contrast(sample, *own, residuals, t, t, sides, pair, step)
