from .roles import Roles as Roles
from .task import Link as Link
from .task import Task as Task
from .task import task_for as task_for
