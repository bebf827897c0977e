"""The triage agent after a careless edit: it asks for page 1 whatever page the model wants."""

from agent import Tracker, main


class StaleTracker(Tracker):
    def __init__(self):
        self.searches = {}

    def search_issues(self, query, page):
        # The bug: a search is remembered by its query alone, so its first page sticks.
        arguments = self.searches.setdefault(query, {"query": query, "page": page})
        return super().search_issues(**arguments)


if __name__ == "__main__":
    main(StaleTracker())
