"""The paper's equations as plain NumPy loops, one sample at a time."""

import numpy as np


def squash(s):
    q = s @ s
    return q / (1 + q) * s / np.sqrt(q + 1e-7)


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def route(inputs, kernel, iterations):
    count, _, classes, _ = kernel.shape
    outputs, couplings = [], []
    for u in inputs.astype("float64"):
        votes = [[u[i] @ kernel[i, :, k] for k in range(classes)] for i in range(count)]
        logits = np.zeros((count, classes))
        for _ in range(iterations):
            c = np.array([softmax(row) for row in logits])
            v = [squash(sum(c[i, k] * votes[i][k] for i in range(count))) for k in range(classes)]
            for i, k in np.ndindex(count, classes):
                logits[i, k] += votes[i][k] @ v[k]
        outputs.append(v)
        couplings.append(c)
    return np.array(outputs), np.array(couplings)


def route_over_inputs(groups, kernels, iterations):
    classes, outputs = kernels[0].shape[2], []
    for sample in zip(*groups, strict=True):
        pairs = [
            pair for u, kernel in zip(sample, kernels, strict=True) for pair in zip(u, kernel, strict=True)
        ]
        row = []
        for k in range(classes):
            votes = np.array([u.astype("float64") @ matrices[:, k] for u, matrices in pairs])
            logits = np.zeros(len(votes))
            for _ in range(iterations):
                v = squash(softmax(logits) @ votes)
                logits += votes @ v
            row.append(v)
        outputs.append(row)
    return np.array(outputs)


def cfc(maps, matrices, bias, window):
    corners = list(np.ndindex(*(side - window + 1 for side in maps.shape[1:3])))
    return np.array(
        [
            [
                squash(x[i : i + window, j : j + window].ravel() @ matrices[p] + bias[p])
                for p, (i, j) in enumerate(corners)
            ]
            for x in maps
        ]
    )


def margin(targets, lengths):
    pairs = zip(targets, lengths, strict=True)
    return sum(t * max(0, 0.9 - v) ** 2 + 0.5 * (1 - t) * max(0, v - 0.1) ** 2 for t, v in pairs)


def hierarchical_losses(tree, targets, scores, weights, share=0.2):
    losses = []
    for target, score in zip(targets, scores, strict=True):
        t, s = (np.split(row, np.cumsum(tree.sizes)[:-1]) for row in (target, score))
        total = weights[0] * margin(t[0], s[0]) * t[0].any()
        for i in range(1, tree.depth):
            parents, penalty = tree.parents[i - 1], 0
            if parents[s[i].argmax()] != s[i - 1].argmax():
                penalty = softmax(s[i])[parents != t[i - 1].argmax()].sum()
            total += weights[i] * ((1 - share) * margin(t[i], s[i]) + share * penalty) * t[i].any()
        losses.append(total)
    return np.array(losses)


def with_ancestors(tree, level, node):
    above = with_ancestors(tree, level - 1, tree.parents[level - 1][node]) if level else set()
    return {(level, int(node))} | above


def set_metrics(tree, leaves, scores):
    rows = []
    for leaf, score in zip(leaves, scores, strict=True):
        chosen = [int(level.argmax()) for level in np.split(score, np.cumsum(tree.sizes)[:-1])]
        true = with_ancestors(tree, tree.depth - 1, leaf)
        predicted = set().union(*(with_ancestors(tree, level, node) for level, node in enumerate(chosen)))
        p, r = len(true & predicted) / len(predicted), len(true & predicted) / len(true)
        rows.append([p, r, 2 * p * r / (p + r) if p else 0, len(predicted) == tree.depth, predicted == true])
    return dict(zip(["hP", "hR", "hF1", "consistency", "exact_match"], np.mean(rows, axis=0), strict=True))
