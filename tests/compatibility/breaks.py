"""Finds the changes between two surfaces that could stop a program working."""

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
_WIDENING = ["integer", "float", "text"]


def breaks(released, today):
    found = []
    for name, facts in released.items():
        if name not in today:
            found.append(f"{name} is gone")
            continue
        for fact, old in facts.items():
            new = today[name].get(fact)
            if fact == "parameters" and new is not None:
                problems = _signature_breaks(old, new, is_overridden="overridden" in facts)
                found += [f"{name}: {problem}" for problem in problems]
            elif not _still_holds(fact, old, new):
                found.append(f"{name}: {fact} was {old!r}, and is {new!r}")
    return found


def _still_holds(fact, old, new):
    match fact:
        case "overridden":
            return True
        case "default" if old is None:
            return not new  # Zero and nothing are two ways to leave a flag out.
        case _ if new is None:
            return old is None
        case "bases" | "labels" | "variables":
            return set(old) <= set(new)
        case "abstract":
            return set(new) <= set(old)
        case "required":
            return all(any(set(names) & set(before) for before in old) for names in new)
        case "repeatable":
            return new or not old
        case "values":
            return new == old or (new == -1 and old > 0)
        case "takes" if isinstance(new, list):
            return isinstance(old, list) and set(old) <= set(new)
        case "takes":
            before = "text" if isinstance(old, list) else old
            return _WIDENING.index(before) <= _WIDENING.index(new)
        case "default" if isinstance(old, dict) and isinstance(new, dict):
            return old.items() <= new.items()
    return old == new


def _signature_breaks(old, new, *, is_overridden):
    unmatched = list(new)
    for position, before in enumerate(old):
        name, kind = before["name"], before["kind"]
        if kind in _VARIADIC:
            after = next((one for one in new if one["kind"] == kind), None)
        elif kind == "POSITIONAL_ONLY":
            after = next(iter(new[position:]), None)
        else:
            after = next((one for one in new if one["name"] == name), None)
        if after is None:
            yield f"the parameter {name} is gone"
            continue
        unmatched = [one for one in unmatched if one is not after]
        if after["kind"] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} was {kind}, and is {after['kind']}"
        elif kind in _POSITIONAL and new.index(after) != position:
            yield f"{name} has moved"
        if "default" in before and after.get("default", ...) != before["default"]:
            yield f"{name} no longer defaults to {before['default']!r}"
    for added in unmatched:
        if is_overridden:
            yield f"no plugin's override takes the new parameter {added['name']}"
        elif "default" not in added and added["kind"] not in _VARIADIC:
            yield f"the new parameter {added['name']} is required"
