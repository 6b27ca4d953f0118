# Three correlated domains, of which most students took two. Put the scored responses of the OECD's PISA 2012 for
# Germany beside this file, with its replicate weights, its questionnaire, and an item table that has `domain`.
programme: PISA
cycle: 2012
responses: responses.csv
items: items.csv
layout:
  id: student
  booklet: booklet
  not_reached: 8
  background: [replicate_weights.csv.gz, questionnaire.csv]

models:
  - name: rasch
    formula: ~ 0 + item + (0 + domain | student)
    weight: W_FSTUWT

publication:
  school: school
  missing: {not_reached: wrong}
  plausible_values:
    background: [grade, age, programme, ANXMAT, MATHEFF, INTMAT, SCMAT, DISCLIMA]
  tables:
    by: [sex, repeated]
    replication: {method: fay, weights: W_FSTR*}
