from tests.support.user_project import project

__all__ = ["project"]
