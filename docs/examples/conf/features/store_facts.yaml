store_facts:
  _target_: features.store_facts
  tables: {stores: stores.csv}
