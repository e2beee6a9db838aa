when: {median: [1, null]}
members:
  - {model: window, refit: true, alone: true, share: 6}
