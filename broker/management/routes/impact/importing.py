"""Importing definitions."""

from leveret.broker.management.call import Call, Tag
from leveret.broker.management.routes.definitions import import_of
from leveret.broker.management.routes.impact.effects import Effect, about, answer
from leveret.broker.management.routes.impact.settings import with_policies_of
from leveret.broker.management.table import Routes

routes = Routes()


@routes("POST", "/api/impact/definitions", "/api/impact/definitions/{vhost}", tag=Tag.ADMINISTRATOR)
async def import_definitions(call: Call) -> object:
    work = await import_of(call)
    report = await work.rehearse()
    counts = [f"{section.replace('_', ' ')}: {count:,}" for section, count in report.changes.items() if count]
    effects = [
        *about("risk", "Replaces the passwords of these users:", report.passwords_replaced),
        *about("risk", "Changes the tags of these users:", report.tags_changed),
        *about("risk", "Adds these users:", report.users_added),
        *about("risk", "Leaves out:", report.not_applied),
        *(about("note", "Adds or overwrites:", counts) or [Effect("note", "It changes nothing.")]),
    ]
    if call.user.name in report.passwords_replaced:
        effects.insert(0, Effect("risk", "You are logged out, and then need the password that the file gives you."))
    for vhost in call.vhosts:
        trial = work.rehearsed.vhosts.get(vhost.name, vhost)
        if (trial.policies, trial.operator_policies) != (vhost.policies, vhost.operator_policies):
            for effect in (await with_policies_of(call, vhost, trial))[1]:
                effects.append(Effect(effect.kind, f"In vhost {vhost.name}. {effect.text}", effect.items, effect.more))
    return answer(effects)
