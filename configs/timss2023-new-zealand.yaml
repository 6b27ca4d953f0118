# From raw answers to published tables. Put the grade 8 mathematics answers of the IEA's TIMSS 2023 for New Zealand
# beside this file, with the students' background, and an item table that gives each item's scoring and codes.
programme: TIMSS mathematics
cycle: 2023
responses: responses.csv
items: items.csv
layout:
  id: IDSTUD
  booklet: IDBOOK
  missing_values: {ITSEX: 9, BSDAGE: 99, BSBG04: 9, BSBGHER: 999999, BSBGSCM: 999999}

models:
  - name: two-parameter
    model: 2pl
    weight: TOTWGT
    cluster: IDSCHOOL

publication:
  # Items that a student did not reach are left out of the calibration, but count as wrong for the student.
  missing: {not_reached: wrong}
  plausible_values:
    n: 10
    background: [BSDAGE, BSBG03, BSDGEDUP, BSBGHER, BSBGSCM, BSBM19A, BSBM19B, BSBM19C, BSBM19D, BSBM19E, BSBM19F]
  tables:
    by: [ITSEX, BSBG04]
    labels:
      ITSEX: {1: girls, 2: boys}
      BSBG04: {1: 0-10 books, 2: 11-25 books, 3: 26-100 books, 4: 101-200 books, 5: over 200 books}
    replication: {method: jk2, zone: JKZONE, half: JKREP}
    # The scale is this sample's own, so these are not the international benchmarks.
    levels: {low: 400, intermediate: 475, high: 550, advanced: 625}
  gates: {reliability: 0.8, students: 3500}
