def short(row, most):
    return row | {"length": len(row["text"])} if len(row["text"]) <= most else None
