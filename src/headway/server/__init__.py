"""The server's core: store evidence, evaluate it, and tell subscribers what changed.

    reader ─Batch→ Ingestor.append → log → Evaluator.evaluate ─Transitions→ subscribers ─events→ Ingestor.append

The core knows no feature. `app.py` alone joins the two.
"""
