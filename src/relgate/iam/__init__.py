"""IAM policies: the CloudFormation template that relgate ships, and reading and evaluating any policy."""
