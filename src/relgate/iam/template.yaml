AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  What relgate needs to run a release on SageMaker. Deploy it once in each region of gate.toml, and set
  CreateRoles to false in all but the first.

Parameters:
  CreateRoles:
    Description: Roles belong to the whole account, so only one region's stack can create them.
    Type: String
    AllowedValues: ["true", "false"]
    Default: "true"
  ExecutionRoleName:
    Description: The role that the jobs run as. If you change this, also set role under [aws] in gate.toml.
    Type: String
    Default: SageMakerRole
  GitHubRepository:
    Description: >-
      The repository whose workflow may run releases, as ORG/REPO. One that was created on or after 15 July
      2026 is written ORG@ID/REPO@ID. Leave this empty to create no role for GitHub.
    Type: String
    AllowedPattern: '([\w.@-]+/[\w.@-]+)?'
    Default: ""
  GitHubBranch:
    Description: The branch from which the workflow may be started by hand. Tags that start with v always may.
    Type: String
    Default: main
  CreateOidcProvider:
    Description: Set this to false if the account already has an identity provider for GitHub.
    Type: String
    AllowedValues: ["true", "false"]
    Default: "true"
  AllowProcessing:
    Description: Set this to true if allow under [aws] in gate.toml lists "processing".
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
  AllowTransform:
    Description: Set this to true if allow lists "transform".
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
  AllowEndpoint:
    Description: Set this to true if allow lists "endpoint".
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
  KmsKeyArns:
    Description: The ARNs of the keys that kms_key under [aws] in gate.toml names, if any.
    Type: CommaDelimitedList
    Default: ""

Conditions:
  HasRoles: !Equals [!Ref CreateRoles, "true"]
  HasGitHub: !And [!Condition HasRoles, !Not [!Equals [!Ref GitHubRepository, ""]]]
  HasOidcProvider: !And [!Condition HasGitHub, !Equals [!Ref CreateOidcProvider, "true"]]
  HasProcessing: !Equals [!Ref AllowProcessing, "true"]
  HasTransform: !Equals [!Ref AllowTransform, "true"]
  HasEndpoint: !Equals [!Ref AllowEndpoint, "true"]
  HasModels: !Or [!Condition HasTransform, !Condition HasEndpoint]
  HasKeys: !Not [!Equals [!Join ["", !Ref KmsKeyArns], ""]]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub sagemaker-relgate-${AWS::Region}-${AWS::AccountId}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - Id: RemoveOldFiles
            Status: Enabled
            ExpirationInDays: 30
            AbortIncompleteMultipartUpload:
              DaysAfterInitiation: 1

  # This role cannot call SageMaker, so a job cannot start another job.
  ExecutionRole:
    Type: AWS::IAM::Role
    Condition: HasRoles
    Properties:
      RoleName: !Ref ExecutionRoleName
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: sagemaker.amazonaws.com
            Action: sts:AssumeRole
      Policies:
        - PolicyName: RunJobs
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # The pattern also matches the SDK's default bucket. TensorFlow's toolkit asks for the location.
              - Sid: ListBuckets
                Effect: Allow
                Action: [s3:ListBucket, s3:GetBucketLocation]
                Resource: !Sub arn:${AWS::Partition}:s3:::sagemaker-*-${AWS::AccountId}
              # Checkpoints that a job removes are deleted from S3 too.
              - Sid: UseObjects
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub arn:${AWS::Partition}:s3:::sagemaker-*-${AWS::AccountId}/*
              - Sid: WriteLogs
                Effect: Allow
                Action: [logs:CreateLogGroup, logs:CreateLogStream, logs:DescribeLogStreams, logs:PutLogEvents]
                Resource: !Sub arn:${AWS::Partition}:logs:*:${AWS::AccountId}:log-group:/aws/sagemaker/*
              - Sid: WriteMetrics
                Effect: Allow
                Action: cloudwatch:PutMetricData
                Resource: "*"
              - Sid: LogInToEcr
                Effect: Allow
                Action: ecr:GetAuthorizationToken
                Resource: "*"
              # AWS's own images are in other accounts.
              - Sid: PullImages
                Effect: Allow
                Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
                Resource: !Sub arn:${AWS::Partition}:ecr:*:*:repository/*
              # A job in a VPC needs these. SDK 3 refuses a role that lacks them, even for a job in none.
              - Sid: JoinVpc
                Effect: Allow
                Action:
                  - ec2:CreateNetworkInterface
                  - ec2:CreateNetworkInterfacePermission
                  - ec2:DeleteNetworkInterface
                  - ec2:DeleteNetworkInterfacePermission
                  - ec2:DescribeDhcpOptions
                  - ec2:DescribeNetworkInterfaces
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - ec2:DescribeVpcs
                Resource: "*"
              - !If
                - HasKeys
                - Sid: UseKeys
                  Effect: Allow
                  Action: [kms:CreateGrant, kms:Decrypt, kms:DescribeKey, kms:Encrypt, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArns
                - !Ref AWS::NoValue

  # Attach this policy to whoever runs the gate.
  CallerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasRoles
    Properties:
      Description: Run releases with relgate
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # Without the gate's tag, as from a program that the gate cannot watch, no job starts.
          - Sid: StartTaggedJobs
            Effect: Allow
            Action:
              - sagemaker:CreateTrainingJob
              - sagemaker:CreateHyperParameterTuningJob
              - !If [HasProcessing, sagemaker:CreateProcessingJob, !Ref AWS::NoValue]
              - !If [HasTransform, sagemaker:CreateTransformJob, !Ref AWS::NoValue]
              - !If [HasEndpoint, sagemaker:CreateEndpoint, !Ref AWS::NoValue]
            Resource: !Sub arn:${AWS::Partition}:sagemaker:*:${AWS::AccountId}:*
            Condition:
              "Null":
                aws:RequestTag/relgate:run: "false"
          - Sid: UseTags
            Effect: Allow
            Action: [sagemaker:AddTags, sagemaker:ListTags]
            Resource: !Sub arn:${AWS::Partition}:sagemaker:*:${AWS::AccountId}:*
          - Sid: DescribeJobs
            Effect: Allow
            Action:
              - sagemaker:DescribeTrainingJob
              - sagemaker:DescribeHyperParameterTuningJob
              - sagemaker:ListTrainingJobsForHyperParameterTuningJob
              - !If [HasProcessing, sagemaker:DescribeProcessingJob, !Ref AWS::NoValue]
              - !If [HasTransform, sagemaker:DescribeTransformJob, !Ref AWS::NoValue]
              - !If [HasEndpoint, sagemaker:DescribeEndpoint, !Ref AWS::NoValue]
            Resource: !Sub arn:${AWS::Partition}:sagemaker:*:${AWS::AccountId}:*
          # This does not ask for the tag, since a new job's tags take minutes to count.
          - Sid: StopJobs
            Effect: Allow
            Action:
              - sagemaker:StopTrainingJob
              - sagemaker:StopHyperParameterTuningJob
              - !If [HasProcessing, sagemaker:StopProcessingJob, !Ref AWS::NoValue]
              - !If [HasTransform, sagemaker:StopTransformJob, !Ref AWS::NoValue]
              - !If [HasEndpoint, sagemaker:DeleteEndpoint, !Ref AWS::NoValue]
            Resource: !Sub arn:${AWS::Partition}:sagemaker:*:${AWS::AccountId}:*
          - Sid: FindJobs
            Effect: Allow
            Action:
              - sagemaker:ListTrainingJobs
              - sagemaker:ListHyperParameterTuningJobs
              - sagemaker:Search
              - !If [HasProcessing, sagemaker:ListProcessingJobs, !Ref AWS::NoValue]
              - !If [HasTransform, sagemaker:ListTransformJobs, !Ref AWS::NoValue]
              - !If [HasEndpoint, sagemaker:ListEndpoints, !Ref AWS::NoValue]
              - !If [HasEndpoint, sagemaker:ListEndpointConfigs, !Ref AWS::NoValue]
              - !If [HasModels, sagemaker:ListModels, !Ref AWS::NoValue]
            Resource: "*"
          - !If
            - HasModels
            - Sid: ManageModels
              Effect: Allow
              Action: [sagemaker:CreateModel, sagemaker:DeleteModel, sagemaker:DescribeModel]
              Resource: !Sub arn:${AWS::Partition}:sagemaker:*:${AWS::AccountId}:model/*
            - !Ref AWS::NoValue
          - !If
            - HasEndpoint
            - Sid: UseEndpoints
              Effect: Allow
              Action:
                - sagemaker:CreateEndpointConfig
                - sagemaker:DeleteEndpointConfig
                - sagemaker:DescribeEndpointConfig
                - sagemaker:InvokeEndpoint
                - sagemaker:UpdateEndpoint
              Resource: !Sub arn:${AWS::Partition}:sagemaker:*:${AWS::AccountId}:endpoint*
            - !Ref AWS::NoValue
          - Sid: PassExecutionRole
            Effect: Allow
            Action: iam:PassRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${ExecutionRoleName}
            Condition:
              StringEquals:
                iam:PassedToService: sagemaker.amazonaws.com
          # The SDK looks the execution role up. relgate doctor also checks the caller's own permissions.
          - Sid: CheckPermissions
            Effect: Allow
            Action: [iam:GetRole, iam:SimulatePrincipalPolicy]
            Resource:
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/*
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:user/*
          # The SDK lists all buckets to see whether its own is among them, and creates its default one.
          - Sid: FindBucket
            Effect: Allow
            Action: s3:ListAllMyBuckets
            Resource: "*"
          - Sid: UseBuckets
            Effect: Allow
            Action: [s3:CreateBucket, s3:ListBucket]
            Resource: !Sub arn:${AWS::Partition}:s3:::sagemaker-*-${AWS::AccountId}
          - Sid: UseObjects
            Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
            Resource: !Sub arn:${AWS::Partition}:s3:::sagemaker-*-${AWS::AccountId}/*
          - Sid: ReadLogs
            Effect: Allow
            Action: [logs:DescribeLogStreams, logs:FilterLogEvents, logs:GetLogEvents]
            Resource: !Sub arn:${AWS::Partition}:logs:*:${AWS::AccountId}:log-group:/aws/sagemaker/*
          # The SDK's analytics of a training job come from there.
          - Sid: ReadMetrics
            Effect: Allow
            Action: cloudwatch:GetMetricStatistics
            Resource: "*"
          - Sid: ReadQuotas
            Effect: Allow
            Action: [servicequotas:ListAWSDefaultServiceQuotas, servicequotas:ListServiceQuotas]
            Resource: "*"
          # A suite with no region runs the candidate image on the caller's machine.
          - Sid: LogInToEcr
            Effect: Allow
            Action: ecr:GetAuthorizationToken
            Resource: "*"
          - Sid: PullImages
            Effect: Allow
            Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
            Resource: !Sub arn:${AWS::Partition}:ecr:*:*:repository/*
          - !If
            - HasKeys
            - Sid: UseKeys
              Effect: Allow
              Action: [kms:CreateGrant, kms:Decrypt, kms:DescribeKey, kms:Encrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKeyArns
            - !Ref AWS::NoValue

  OidcProvider:
    Type: AWS::IAM::OIDCProvider
    Condition: HasOidcProvider
    Properties:
      Url: https://token.actions.githubusercontent.com
      ClientIdList: [sts.amazonaws.com]

  GitHubRole:
    Type: AWS::IAM::Role
    Condition: HasGitHub
    Properties:
      MaxSessionDuration: 21600 # A job on GitHub can take this long.
      ManagedPolicyArns: [!Ref CallerPolicy]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Federated: !If
                - HasOidcProvider
                - !Ref OidcProvider
                - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/token.actions.githubusercontent.com
            Action: sts:AssumeRoleWithWebIdentity
            Condition:
              StringEquals:
                token.actions.githubusercontent.com:aud: sts.amazonaws.com
              StringLike:
                token.actions.githubusercontent.com:sub:
                  - !Sub repo:${GitHubRepository}:ref:refs/heads/${GitHubBranch}
                  - !Sub repo:${GitHubRepository}:ref:refs/tags/v*

Outputs:
  Bucket:
    Description: The value for bucket under [aws] in gate.toml
    Value: sagemaker-relgate-{region}-{account}
  CallerPolicyArn:
    Description: The policy for whoever runs the gate
    Condition: HasRoles
    Value: !Ref CallerPolicy
  GitHubRoleArn:
    Description: The value for the repository variable AWS_ROLE_ARN
    Condition: HasGitHub
    Value: !GetAtt GitHubRole.Arn
