"""Views of the stored members: the leaderboard files, submissions, exchange with teammates, and analysis."""
