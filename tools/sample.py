"""The quickstart's synthetic sample, filled in from model-written templates.

Each domain has a habit that a general reader does not know: parcels are asked about in trade
shorthand, a recipe's answer is the bare quantity, and an incident's is the whole clause.
"""

import random

from fsqa.data.examples import Example

PASSAGES = {"train": 12, "dev": 8, "test": 8}

FILLERS = {
    "firm": "Alder Tools|Birch Paper|Cobalt Labs|Dune Foods|Ember Glass|Fjord Marine|Garnet Mills"
    "|Heron Optics|Indigo Textiles|Juniper Toys|Kestrel Audio|Larch Timber|Maple Dairy|Nova Paints",
    "port": "Rotterdam|Lisbon|Gdansk|Busan|Durban|Santos|Oslo|Genoa|Halifax|Manila|Mombasa|Osaka",
    "date": "3 March|19 April|7 May|22 June|11 July|30 August|14 September|2 October|26 November",
    "food": "flour|rice|lentils|butter|sugar|oats|barley|spinach|almonds|chickpeas|raisins|cheese",
    "grams": "40|60|75|90|120|150|180|225|250|300|350|400",
    "minutes": "5|8|10|12|15|20|25|35|45|50",
    "pan": "skillet|saucepan|casserole|wok|tin|pot|dish",
    "service": "checkout|search|billing|login|uploads|reporting|messaging|scheduling",
    "cause": "a certificate expired|the disk filled up|a migration locked a table"
    "|the cache ran out of memory|a deploy dropped an index|the queue lost its leader"
    "|a config change broke routing|the clock drifted on a node|a retry loop flooded the database",
    "fix": "rolled back the release|restarted the workers|raised the connection limit"
    "|moved traffic to the standby|cleared the backlog|rotated the keys|rebuilt the replica",
    "team": "platform|storage|network|payments|identity|data",
}

# Per domain: the passages, then each question with the slot that answers it.
DOMAINS = {
    "parcels": (
        [
            "{firm1} sent a crate to {firm2}. It left {port1} on {date1} and should reach {port2} "
            "on {date2}.",
            "{firm2} is waiting for goods from {firm1}, due in {port2} on {date2}. They were "
            "loaded at {port1} on {date1}.",
            "A pallet for {firm2} sailed from {port1} on {date1}. {firm1}, the seller, expects it "
            "at {port2} by {date2}.",
        ],
        {"Consignee?": "firm2", "Consignor?": "firm1", "ETA?": "date2", "POL?": "port1"},
    ),
    "recipes": (
        [
            "Put {grams1} grams of {food1} in a large {pan1} and stir for {minutes1} minutes. Add "
            "{grams2} grams of {food2}, then let it rest for {minutes2} minutes.",
            "Warm the {pan1}, add {grams1} grams of {food1} and {grams2} grams of {food2}, and "
            "stir for {minutes1} minutes. It should rest for {minutes2} minutes before serving.",
            "You will need {grams2} grams of {food2} and {grams1} grams of {food1}. Stir them in "
            "a deep {pan1} for {minutes1} minutes and rest the mixture for {minutes2} minutes.",
        ],
        {
            "How much {food1} is needed?": "grams1",
            "How much {food2} goes in?": "grams2",
            "How long is it stirred?": "minutes1",
            "How long does it rest?": "minutes2",
        },
    ),
    "incidents": (
        [
            "The {service1} service failed for {minutes1} minutes because {cause1}. The {team1} "
            "team {fix1}, and the {team2} team will write the review.",
            "After {cause1}, users could not reach {service1}. The {team2} team will write the "
            "review. It took {minutes1} minutes until the {team1} team {fix1}.",
            "Errors rose on {service1} when {cause1}. The {team1} team {fix1} within {minutes1} "
            "minutes. The review goes to the {team2} team.",
        ],
        {"RCA?": "cause1", "Mitigation?": "fix1", "Responder?": "team1", "Impacted?": "service1"},
    ),
}


def sample(domain: str) -> dict[str, list[Example]]:
    """Each split's questions. No passage is in two of them."""
    rng = random.Random(domain)
    templates, questions = DOMAINS[domain]
    passages: dict[str, list[Example]] = {}
    while len(passages) < sum(PASSAGES.values()):
        slots = {
            f"{name}{number}": value
            for name, values in FILLERS.items()
            for number, value in enumerate(rng.sample(values.split("|"), 2), 1)
        }
        template = templates[len(passages) % len(templates)]
        context, examples = template.format(**slots), []
        for question, slot in questions.items():
            start = len(template.partition(f"{{{slot}}}")[0].format(**slots))
            name = f"{domain}-{len(passages)}-{slot}"
            span = (start, start + len(slots[slot]))
            examples.append(
                Example(question.format(**slots), context, name, domain, (slots[slot],), (span,))
            )
        passages.setdefault(context, examples)
    groups = iter(passages.values())
    return {split: [e for _ in range(n) for e in next(groups)] for split, n in PASSAGES.items()}
