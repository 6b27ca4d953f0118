# A simulated national test. Paths are relative to this file.
programme: demonstration
cycle: 2026
responses: responses.csv
items: items.csv
layout:
  id: student

models:
  - name: rasch

  # Each item has its own slope. Items with partial credit get the GPCM.
  - name: two-parameter
    model: 2pl

  # How much of ability goes with background, and how much lies between schools?
  - name: schools
    model: 2pl
    formula: ~ 0 + item + ses + (1 | student) + (1 | school)

  # At equal ability, are items that are set in sport easier for boys?
  - name: sport-context
    model: 2pl
    formula: ~ 0 + item + gender + as.numeric(gender == "boy" & context == "sport") + (1 | student)

# Every item is tested in every group, and against the earlier cycles of this programme.
dif:
  groups: [gender, language]
  references: {gender: girl, language: majority}
  cluster: school
  explain: ~ context
  alerts:
    - when: new

# Each cycle is linked to the bank that the one before left, and gets its tables and trends.
publication:
  model: two-parameter
  school: school
  plausible_values:
    background: [ses]
  tables:
    by: [gender, language]
    reference: {gender: girl, language: majority}
    levels: {basic: 420, proficient: 520, advanced: 620}
